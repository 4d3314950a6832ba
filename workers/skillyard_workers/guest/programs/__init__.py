"""Programs that the guest receives as text and runs in processes of their own."""

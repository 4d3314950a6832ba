"""Projects and what belongs to them: keys, quotas, secrets."""

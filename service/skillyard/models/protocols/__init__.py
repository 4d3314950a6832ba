"""Each upstream protocol as pure code: a prompt into a request, and a reply or its events into a draft."""

"""The agent loop: context, compaction, hosted tools, subagents."""

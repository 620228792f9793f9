"""Free texts, the rules they obey, and having the LLM write new ones."""

"""Results as terminal text, Markdown, HTML and charts."""

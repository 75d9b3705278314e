"""Reports as text and JSON. No other package prints."""

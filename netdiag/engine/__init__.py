"""What a host can be asked, and what the answers mean. Every command shares this code."""

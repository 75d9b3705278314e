"""Who the peers are: host lists, host files, schedulers, discovery and announcements."""

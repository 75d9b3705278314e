"""A host's answers as a file: snapshots, pasted transcripts and saved meetings."""

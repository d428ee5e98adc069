"""The kinds of file that describe clips, each read as a table or as cues."""

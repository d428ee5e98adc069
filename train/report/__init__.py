"""`report.html`: one offline page for a run, and one for a comparison."""

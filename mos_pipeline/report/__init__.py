"""Showing results to people: charts, the HTML page and the audit in the log."""

"""Results as people read them: the HTML report, trends and comparisons."""

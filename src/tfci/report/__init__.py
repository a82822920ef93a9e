"""Reports: the terminal summary, the HTML page, JUnit XML and GitHub annotations."""

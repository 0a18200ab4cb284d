"""The report of a run or a study: its plots, its tables and the page that holds them."""

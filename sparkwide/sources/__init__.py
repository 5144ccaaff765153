"""Where rows come from: files, tables and queries, and the job's own SQL on them."""

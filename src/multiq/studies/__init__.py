"""Studies: expanding a design into runs, running them somewhere, and comparing them."""

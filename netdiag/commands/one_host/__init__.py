"""One module per question: gather the facts from a `System`, and run the checks on them."""

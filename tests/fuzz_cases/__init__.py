"""The inputs of `fuzzer.py`. Each `generate_KIND_cases` yields valid files, each with the function that reads it."""

"""`python -m rag_opensearch` is the same as `rag-opensearch`."""

from rag_opensearch.cli import main

if __name__ == "__main__":
    main()

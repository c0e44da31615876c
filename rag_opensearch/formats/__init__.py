"""Parsers that turn a file into text or rows. They run in a child process (`child`).

To add a format, write a module here with one function, and add a line to `registry.PARSERS`:

    def parse(path: Path, options: Options) -> Parsed:
        return Extracted(decode(path.read_bytes(), options.encoding).text)

`parsed.Outline` builds text with headings and page numbers, and `blocks` adds tables. Leave out
what the file hides, and raise `InputError` with a remedy for a file that cannot be used.
"""

"""Reads users' files: bytes -> records -> the fields of an `Example`.

`files` opens and decodes a file. `layouts` recognises it and gives its records, with one module for
each layout. `nesting` splits a record that holds several questions, and `records` turns each record
into the arguments of `Example`. Nothing here imports `Example`, which itself reads records.
"""

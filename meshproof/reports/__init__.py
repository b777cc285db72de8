"""One file per report. Each takes `Results` and returns text, and has a row in `folder.REPORTS`.

Any text in `Results` may be foreign, ids and names too: show it through `text.one_line` or
`text.printable`, and then escape it for the format. `wording` has what reports say alike.
"""

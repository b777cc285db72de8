"""One file per report. Each defines a `Report`, which is listed in `registry.REPORTS`.

Any text in `Results` may come from outside, even ids and names. Pass it through `text.one_line` or
`text.printable`, and then escape it for the format. `phrases` has what several reports say alike.
"""

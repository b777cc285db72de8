"""`meshproof qualify`: rounds of small runs, and a verdict for each node.

Planning and judging are pure. Only `qualify`, `dispatch` and the sites have effects.
"""

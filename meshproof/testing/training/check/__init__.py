"""`parity.check` and `assert_parity`: any model under any plan, one step at a time."""

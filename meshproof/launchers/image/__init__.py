"""The container image: its build context, and building and pushing it."""

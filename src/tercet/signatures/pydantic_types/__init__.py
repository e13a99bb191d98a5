"""Types that Pydantic reads and writes. Imported only when a signature has one."""

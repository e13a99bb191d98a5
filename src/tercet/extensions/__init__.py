"""Features that a server switches on. Each is built on `Extension`."""

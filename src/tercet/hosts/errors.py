"""What goes wrong in setting up a host."""

from tercet.audit.catalogue import AuditError


class SetupError(AuditError, ValueError):
    """Something that cannot be set up as asked. The text names the cause and the fix."""

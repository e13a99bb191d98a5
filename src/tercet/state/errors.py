"""What can go wrong with stored state. No message holds a password or a stored value."""


class StoreError(Exception):
    """The store could not do what was asked. The message names the cause and the fix."""


class QuotaError(StoreError):
    """The caller already has as much stored as it may."""


class Unconfirmed(StoreError):
    """A write was sent and no reply came, so it may or may not have been made."""


class SealError(Exception):
    """Sealed state has expired, was altered, or was issued for something else."""


class Mismatch(Exception):
    """The key was first used with other arguments."""


class OutcomeUnknown(Exception):
    """The first call with this key stopped before it recorded a result."""

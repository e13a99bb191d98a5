"""What `mount` does with `include=`, `exclude=` and `override=`."""

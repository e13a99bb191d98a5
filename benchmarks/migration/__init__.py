"""How many of the peers' example servers run the same after `tercet migrate`."""

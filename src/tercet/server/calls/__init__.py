"""What happens around a call: questions, pauses, claims and the other policies."""

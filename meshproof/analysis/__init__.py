"""From records to cases, suspects and verdicts. Pure, and needs only the standard library."""

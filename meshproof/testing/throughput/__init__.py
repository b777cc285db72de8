"""How fast a Llama-style model trains, and which device holds it up."""

"""What `import exprgrad` offers. Views import no torch, so each method imports what it needs when called."""

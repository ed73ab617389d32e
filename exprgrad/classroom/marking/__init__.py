"""One student's answers: reading them, judging each cell, and the feedback."""

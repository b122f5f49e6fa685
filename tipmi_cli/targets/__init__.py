"""What is predicted. Each kind of target has its loss, link, figures and decision."""

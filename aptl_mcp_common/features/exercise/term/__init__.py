"""A term: each student's results week by week, from the packs of several exercises."""

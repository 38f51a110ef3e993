"""Grades an nbgrader assignment as an array of contained jobs. `grader.Grader.run` is the way."""

"""Running a study: its pieces, its workers, and the proof that each ran the same inputs."""

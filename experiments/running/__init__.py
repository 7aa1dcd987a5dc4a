"""Running a study: its jobs, its workers, and the proof that each ran the same inputs."""

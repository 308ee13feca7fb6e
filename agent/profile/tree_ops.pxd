from agent.recording.tree cimport Tree

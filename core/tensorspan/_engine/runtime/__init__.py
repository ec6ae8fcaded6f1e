"""The runtime: sessions, which plan, compile and run graphs, and keep values between runs.

- What a caller touches: `session`, `config`, `eager`, `feeds`, `fetches`.
- Every run: `run`, `constants`, `room`, `launch`, `host_steps`, `commit`, `trial_runs`.
- Planning for new shapes: `plan`, `stage`, `signatures`, `stage_choice`, `promotion`,
  `compile_stage`, `recovery`, `program_cache`.
- What outlives a run: `state`, `variables`, `resident`, `transfers`, `lru`.
- Seeing what happened: `report`, `explain`, `observers`.
- Working beside other code: `signals`, `threads`.
"""

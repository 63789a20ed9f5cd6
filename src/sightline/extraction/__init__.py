"""Turns documents, audio and video into passages. docs/how-to/files.md is the manual.

    input_file -> clamd -> documents -> pdf, then pdf.ocr; or office
                        -> audio -> whisper or transcription_api

`extractor` runs these steps. Each after the virus scan runs in a child process: see `sandbox` and
`child`. A child starts for every file, so its modules do not import the settings, which are slow
to load.
"""

"""Other programs' files and flags: CTranslate2 and YANMTT."""

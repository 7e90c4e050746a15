# From one program's entry in meson's test log to lines that start with passed, failed or note.
# A skip is a failure. Notes are what the program said of seeds and kills.
.name as $program
| ((.stdout // "") + "\n" + (.stderr // "") | split("\n")) as $lines
| def cases($mark): [$lines[] | capture("^\\[ *(" + $mark + ") *\\] (?<name>[a-z][^ ]*)$").name];
  cases("OK") as $passed
| (cases("FAILED|ERROR") + (cases("SKIPPED") | map(. + " was skipped")) | unique) as $failed
| ($passed[] | "passed"),
  ($failed[] | "failed \($program): \(.)"),
  (select($failed == [] and .result != "OK") | "failed \($program): \(.result)"),
  (select($failed + $passed == [] and .result == "OK") | "passed"),
  ($lines[] | select(test("^[^[].*\\b(seed|kill)|^(seed|kill)"; "i")) | "note \($program): \(.)")

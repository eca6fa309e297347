/** The names of the parts that the command line asks for, or of all. */
export function chosenParts(parts) {
  const names = Object.keys(parts);
  const asked = process.argv.slice(2);
  const unknown = asked.find((name) => !names.includes(name));
  if (unknown !== undefined) {
    console.error(`There is no part '${unknown}'. Use any of: ${names.join(', ')}.`);
    process.exit(2);
  }
  return asked.length > 0 ? asked : names;
}

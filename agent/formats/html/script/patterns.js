// Finds the names that a pattern means, by the rules of patterns.py, so that it means the same in
// --focus.

// Where Python's regular expressions are written differently.
const DIALECT = {
  "\\A": "^",
  "\\Z": "$",
  "(?P<": "(?<",
  "{,": "{0,",
  "[]": "[\\]",
  "[^]": "[^\\]",
};

function compile(pattern) {
  const [, flags = "", rest] = pattern.match(/^(?:\(\?([ims]+)\))?(.*)$/s);
  const source = rest.replace(/\\.|\(\?P<|\{,(?=\d*\})|\[\^?\]/g, (part) => DIALECT[part] ?? part);
  return new RegExp(source, flags);
}

// Gives a test of a name, and whether the pattern could only be taken as text.
export function matcher(text, names) {
  const pattern = names.includes(text) ? text : text.trim();
  const contains = (name) => name.includes(pattern);
  if (names.includes(pattern)) return { accepts: (name) => name === pattern };
  if (/^\[[^\]]+\]$/.test(pattern)) return { accepts: contains };
  try {
    const expression = compile(pattern);
    return { accepts: (name) => contains(name) || expression.test(name) };
  } catch {
    return { accepts: contains, isInvalid: true };
  }
}

// Gives the compiler of expressions. A compiled one takes its variables as JSON, and answers with "s" and the JSON
// of a string, or "j" and the JSON of anything else.
(() => {
  // Java's method, which workflows were written for: the first argument is a regular expression.
  String.prototype.replaceAll = function (pattern, replacement) {
    const flags = pattern instanceof RegExp ? pattern.flags.replace("g", "") : "";
    return this.replace(new RegExp(pattern, flags + "g"), replacement);
  };
  // Java's other methods of strings that JavaScript lacks.
  const javas = {
    contains(part) { return this.includes(part); },
    equals(other) { return String(this) === other; },
    equalsIgnoreCase(other) { return this.toLowerCase() === other?.toLowerCase(); },
    isEmpty() { return this.length === 0; },
    matches(pattern) { return new RegExp(`^(?:${pattern})$`).test(this); },
  };
  for (const [name, value] of Object.entries(javas)) Object.defineProperty(String.prototype, name, { value });

  return (source) => {
    const expression = new Function("$variables", `with ($variables) return (${source}\n);`);
    return (variables) => {
      // What an earlier expression assigned to an undeclared name must not reach this one.
      for (const name of Object.keys(globalThis)) delete globalThis[name];
      const value = expression(Object.setPrototypeOf(JSON.parse(variables), null));
      if (typeof value === "string") return "s" + JSON.stringify(value.toWellFormed());
      return "j" + (value === null ? "" : (JSON.stringify(value) ?? ""));
    };
  };
})();

// Prints the facts of the npm package's API, from the declarations that `make node` built in the tree.
// Types are compared as they are written, so only a union may grow unreported.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import ts from 'typescript';

const tree = process.argv[2];
const entries = Object.entries(JSON.parse(readFileSync(join(tree, 'package.json'), 'utf8')).exports)
  .filter(([, file]) => file.endsWith('.js'))
  .map(([path, file]) => [path, join(tree, file.replace(/\.js$/, '.d.ts'))]);
const program = ts.createProgram(entries.map(([, file]) => file), { module: ts.ModuleKind.Node16, noLib: true, types: [] });
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });

/** @type {(node: ts.Node) => string} */
const text = (node) => printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile()).replace(/\s+/g, ' ');
/** @type {(subject: string, fact: string) => void} */
const say = (subject, fact) => console.log(`${subject}: ${fact}`);

/** @type {(subject: string, verb: string, type: ts.TypeNode | undefined) => void} */
function sayType(subject, verb, type) {
  if (type) for (const choice of ts.isUnionTypeNode(type) ? type.types : [type]) say(subject, `${verb} ${text(choice)}`);
}

/** @type {(subject: string, node: ts.Node) => void} */
function describe(subject, node) {
  if (ts.isFunctionLike(node)) {
    const required = node.parameters.filter((p) => !p.questionToken && !p.dotDotDotToken).length;
    for (let count = required; count <= node.parameters.length; count++) say(`${subject}()`, `can be called with ${count} arguments`);
    node.parameters.forEach((parameter, i) => sayType(`${subject}()`, `parameter ${i + 1} may be`, parameter.type));
    if (node.type) say(`${subject}()`, `returns ${text(node.type)}`);
  } else if (ts.isClassDeclaration(node) || ts.isInterfaceDeclaration(node)) {
    for (const base of node.heritageClauses?.flatMap(({ types }) => types) ?? []) say(subject, `is a ${text(base)}`);
    const members = node.members.filter(({ name }) => !name || !ts.isPrivateIdentifier(name));
    for (const member of members) describe(`${subject}.${member.name ? text(member.name) : 'constructor'}`, member);
    // Callers write the types that have optional members, so those may gain no required one.
    const required = members.filter((member) => !member.questionToken);
    if (required.length < members.length) say(subject, `requires [${required.map(({ name }) => text(name)).sort().join(', ')}]`);
  } else {
    sayType(subject, 'may be', node.type);
  }
}

for (const [path, file] of entries) {
  for (const symbol of checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)))) {
    const subject = `${path} ${symbol.name}`;
    say(subject, 'is exported');
    const target = symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
    for (const declaration of target.declarations) describe(subject, declaration);
  }
}

// ESLint runs from the root of the repository, on all its JavaScript and TypeScript but the status page's.
import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript-eslint';

export default defineConfig(
  { ignores: ['.tools', 'dist', 'gen', 'vendor', 'server', 'internal', '**/.next'] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { eqeqeq: 'error', 'prefer-const': 'error', 'no-var': 'error', complexity: ['error', 24] },
  },
  { files: ['clients/node/test/next/apps/**/*.js'], languageOptions: { parserOptions: { ecmaFeatures: { jsx: true } } } },
  {
    files: ['clients/node/src/**/*.ts'],
    extends: [ts.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/no-confusing-void-expression': 'off',
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
    },
  },
);

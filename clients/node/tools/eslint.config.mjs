// ESLint runs from the root of the repository, on all its JavaScript and TypeScript.
import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript-eslint';

export default defineConfig(
  { ignores: ['.tools', 'dist', 'gen', 'vendor', 'internal', '**/.next'] },
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'prefer-const': 'error', 'no-var': 'error', complexity: ['error', 24] } },
  { ignores: ['server/page/**'], languageOptions: { globals: globals.node } },
  { files: ['server/page/*.js'], languageOptions: { globals: globals.browser } },
  { files: ['clients/node/test/next/apps/**/*.js', 'bench/next/app/**/*.js'], languageOptions: { parserOptions: { ecmaFeatures: { jsx: true } } } },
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

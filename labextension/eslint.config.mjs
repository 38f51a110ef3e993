// Run from the repository's root, so that it reaches the views that Python serves too.
import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript-eslint';

export default defineConfig(
  { files: ['**/*.js'], extends: [js.configs.recommended], languageOptions: { globals: globals.browser } },
  {
    files: ['labextension/src/**/*.{ts,tsx}'],
    extends: [js.configs.recommended, ts.configs.recommended],
    languageOptions: {
      parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname }
    },
    rules: { '@typescript-eslint/no-floating-promises': 'error' }
  },
  { files: ['labextension/test/*.ts'], extends: [js.configs.recommended, ts.configs.recommended] },
  {
    rules: {
      curly: 'error',
      eqeqeq: 'error',
      'no-restricted-syntax': [
        'error',
        {
          selector: '[name=/^(innerHTML|outerHTML|insertAdjacentHTML|dangerouslySetInnerHTML)$/]',
          message: "Users' text must stay text. Rich output goes through Lab's renderers."
        }
      ]
    }
  }
);
